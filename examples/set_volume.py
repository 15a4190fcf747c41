"""Sets the volume with a pinch: python set_volume.py [SOURCE]

Join thumb and index finger, and move the hand up or down. With `pactl` (Linux) or `osascript`
(macOS), the system volume follows. Otherwise the level is only printed.
"""

import shutil
import subprocess
import sys

import keras_gesture as kg

PINCH_DISTANCE, RELEASE_DISTANCE = 0.35, 0.55  # In palm lengths. The gap prevents flicker.


def set_system_volume(percent: int) -> None:
    print(f"volume {percent}%", flush=True)
    if shutil.which("pactl"):
        subprocess.run(["pactl", "set-sink-volume", "@DEFAULT_SINK@", f"{percent}%"], check=True)
    elif shutil.which("osascript"):
        subprocess.run(["osascript", "-e", f"set volume output volume {percent}"], check=True)


recognizer = kg.streaming.Recognizer(kg.applications.load("gesturenet.hands"))
volume, grip = 30, None  # While pinching: the hand's id, its height and the volume at the start.
for time, frame in kg.streaming.open_source(sys.argv[1] if len(sys.argv) > 1 else 0):
    recognizer.push(frame, time)
    hands = {hand.id: hand for hand in recognizer.hands}
    if grip is None:
        pinching = (hand for hand in hands.values() if hand.pinch < PINCH_DISTANCE)
        grip = next(((hand.id, hand.pointer[1], volume) for hand in pinching), None)
    elif (hand := hands.get(grip[0])) is None or hand.pinch > RELEASE_DISTANCE:
        grip = None
    else:
        level = min(max(round(grip[2] + 150 * (grip[1] - hand.pointer[1])), 0), 100)
        if abs(level - volume) >= 2:
            set_system_volume(volume := level)
