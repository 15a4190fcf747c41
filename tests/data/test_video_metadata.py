"""Timestamps, aspect ratios, color spaces, frame file names and size limits."""

import pickle
import struct
import zlib
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample, VideoError
from keras_gesture.data.video import open_video
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers


def remux(source, target, modify_packet, **options):
    with av.open(source) as reader, av.open(target, "w", **options) as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for index, packet in enumerate(p for p in reader.demux(video=0) if p.size):
            modify_packet(index, packet)
            packet.stream = stream
            writer.mux(packet)
    return target


def write_frames(directory, names):
    directory.mkdir(parents=True)
    for name, frame in zip(names, make_numbered_frames(range(len(names))), strict=True):
        cv2.imwrite(str(directory / f"{name}.png"), frame)
    return directory


@pytest.mark.parametrize("repeated", [[5], [5, 6, 7], range(1, 60, 4)])
def test_duplicate_timestamps_preserve_frames_and_timing(repeated, tmp_path):
    times = [*range(0, 1000, 20), *range(1000, 4000, 100)]
    original = encode_video(
        tmp_path / "a.webm", make_numbered_frames(range(80)), "libvpx", times=times
    )
    timestamps = list(times)
    for index in repeated:
        timestamps[index] = timestamps[index - 1]

    def set_timestamp(index, packet):
        packet.pts = packet.dts = timestamps[index]

    video = open_video(remux(original, tmp_path / "b.webm", set_timestamp))
    assert read_frame_numbers(list(video.iterate_frames(np.arange(80)))) == list(range(80))
    assert video.times[:80] == pytest.approx(np.array(times) / 1000, abs=0.045)


def test_timestamp_reset_preserves_frame_order(tmp_path):
    parts = [
        encode_video(tmp_path / f"{n}.ts", make_numbered_frames(range(n, n + 30)), format="mpegts")
        for n in (0, 30)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(path.read_bytes() for path in parts))
    assert read_frame_numbers(kg.data.read_video(tmp_path / "joined.ts")) == list(range(60))
    assert open_video(tmp_path / "joined.ts").times[-1] == pytest.approx(2.4)


def test_packets_without_timestamps_are_counted_by_decoding(tmp_path):
    """MPEG program streams, like field-coded video, have timestamps on only some packets."""
    path = encode_video(
        tmp_path / "a.mpg", make_numbered_frames(range(50)), "mpeg2video", format="mpeg"
    )
    assert read_frame_numbers(kg.data.read_video(path)) == list(range(50))
    assert open_video(path).times == pytest.approx(np.arange(51) / 25, abs=1e-3)


def test_times_are_relative_to_container_start(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        video, audio = container.add_stream("libx264", 10), container.add_stream("flac", 8000)
        video.codec_context.width, video.codec_context.height, audio.layout = 72, 32, "mono"
        audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 40000), "int16"), "s16", "mono")
        audio_frame.sample_rate, audio_frame.pts = 8000, 0
        container.mux(audio.encode(audio_frame) + audio.encode())
        for index, pixels in enumerate(make_numbered_frames(range(20, 50)), 20):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode())

    def read_numbers(span):
        catalog = Catalog([Sample({"rgb": tmp_path / "a.mkv"}, "a", span)], ["a"])
        clips = kg.data.from_directory(catalog, frames=2, size=(32, 72), batch_size=None)
        return read_frame_numbers(next(iter(clips))[0])

    assert (read_numbers((3, 3.2)), read_numbers((1, 2.2))) == ([30, 31], [20, 21])
    assert read_numbers(None) == [27, 42]
    with pytest.raises(ValueError, match=r"starts at 2\.00 s"):
        read_numbers((0, 1))
    for time, frames in kg.streaming.open_source(tmp_path / "a.mkv"):
        assert read_frame_numbers([frames["rgb"]]) == [round(10 * time)]


@pytest.mark.parametrize(("rotation", "shape"), [(0, (32, 144)), (90, (144, 32))])
def test_sample_aspect_ratio_is_applied(rotation, shape, tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        stream.set_display_rotation(rotation)

    path = encode_video(
        tmp_path / "a.mp4", make_numbered_frames(range(2)), configure_stream=configure_stream
    )
    assert kg.data.read_video(path).shape == (2, *shape, 3)


@pytest.mark.parametrize(("transfer", "luma"), [(18, 721), (16, 573)], ids=["HLG", "PQ"])
def test_hdr_reference_white_maps_to_sdr_white(transfer, luma, tmp_path):
    """ITU-R BT.2408 defines reference white as 75% in HLG and 58% in PQ."""
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = 64, 64, "yuv420p10le"
        codec.color_primaries, codec.color_trc, codec.colorspace = 9, transfer, 9
        frame = av.VideoFrame(64, 64, "yuv420p10le")
        for plane, level in zip(frame.planes, (luma, 512, 512), strict=True):
            plane.update(np.full(plane.buffer_size // 2, level, "<u2").tobytes())
        container.mux(stream.encode(frame) + stream.encode())
    assert kg.data.read_video(tmp_path / "a.mkv").min() > 230


@pytest.mark.parametrize(
    "names",
    [
        [1799400000.5 + n / 30 for n in range(40)],
        [round(n / 30, 3) for n in range(40)],
        [f"frame_{n / 4}s" for n in range(12)],
        [9.75, 10, 10.25, 10.5],
        [f"{n / 4:g}" for n in range(12)],
        [f"{round(1 + n * 0.033, 3)}_cam0" for n in range(40)],
        [f"{7 + n // 15}.{n % 15 * 66666666}" for n in range(40)],
        [f"cam0.{200 * n}" for n in range(12)],
        [f"{n:04}_{'wave' if n > 3 else 'idle'}" for n in range(6)],
        [f"take1.{n}" for n in range(1, 25) if n != 7],
        [f"take1.{n}" for n in range(5, 120, 5)],
        [f"12.00.{n // 10:02}.{n % 10}00" for n in range(25)],
    ],
    ids=lambda names: str(names[1]),
)
def test_frames_are_ordered_by_their_numbers(names, tmp_path):
    directory = write_frames(tmp_path / "frames", names)
    assert read_frame_numbers(kg.data.read_video(directory)) == list(range(len(names)))


def test_inconsistent_frame_name_raises(tmp_path):
    with pytest.raises(VideoError, match=r"cover\.png is not named like 1\.png"):
        kg.data.read_video(write_frames(tmp_path / "frames", [1, 2, 3, "cover"]))


@pytest.mark.parametrize("names", [range(10), range(25), range(40), [*range(9), *range(41, 50)]])
def test_truncated_frame_directory_raises(names, tmp_path):
    encode_video(tmp_path / "a/1.rgb.mp4", make_numbered_frames(range(50)))
    write_frames(tmp_path / "a/1.depth", names)
    with pytest.raises(ValueError, match=rf"1\.depth: it has {len(names)} frames .* truncated"):
        kg.data.from_directory(tmp_path)


@pytest.mark.parametrize("name", ["1.depth.mp4", "1.mp4"])
def test_packed_segments_of_lossy_depth_are_unchanged(name, tmp_path):
    frames = np.zeros((10, 32, 32, 1), "uint8")
    frames[:, 5:18, 7:21] = 200
    kg.data.write_video(tmp_path / name, frames, fps=10)
    (tmp_path / "a.csv").write_text(f"path,label,start,end\n{name},a,0.2,0.6\n")
    kg.data.pack(kg.data.read_catalog(tmp_path / "a.csv"), tmp_path / "packed")
    unpacked, packed = (
        next(iter(kg.data.from_directory(tmp_path / path, frames=4, size=32, modalities="depth")))
        for path in ("a.csv", "packed")
    )
    np.testing.assert_array_equal(unpacked[0], packed[0])
    np.testing.assert_array_equal(packed[0][0] > 0, frames[:4] > 0)


def test_declared_frame_sizes_are_checked_before_decoding(tmp_path):
    def make_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = make_chunk(b"IHDR", struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + make_chunk(b"IDAT", zlib.compress(bytes(9001)))
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/1.png").write_bytes(png + make_chunk(b"IEND", b""))
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 Ip C420\nFRAME\n" + bytes(99))
    array = np.broadcast_to(np.uint8(0), (1, 9000, 9000, 3))
    for source in (tmp_path / "frames", tmp_path / "a.y4m", array):
        with pytest.raises(VideoError, match="9000x9000 exceeds the limit of 67 megapixels"):
            kg.data.read_video(source)


def test_excessive_duration_raises(tmp_path):
    path = encode_video(
        tmp_path / "a.mkv", make_numbered_frames(range(2)), "ffv1", times=[0, 10**9]
    )
    with pytest.raises(VideoError, match="168 hours"):
        kg.data.read_video(path)


def test_video_error_is_picklable():
    error = pickle.loads(pickle.dumps(VideoError("a.mp4", "it is empty")))
    assert (type(error), str(error)) == (VideoError, "a.mp4: it is empty.")
