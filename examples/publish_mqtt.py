"""Publishes gestures over MQTT: python examples/publish_mqtt.py MODEL.onnx --host BROKER

MODEL.onnx is from `keras-gesture export --stream`. It requires onnxruntime and paho-mqtt. Each
event is a JSON object with the keys label, score, start, end and hand.
"""

import argparse
import dataclasses
import json

import paho.mqtt.client as mqtt

import keras_gesture as kg

PUBLISH_TIMEOUT_SECONDS = 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("--source", default="0", help="a camera index, a stream URL or a file")
parser.add_argument("--host", default="localhost")
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--topic", default="gestures")
args = parser.parse_args()

recognizer = kg.runtime.Recognizer(args.model)
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
try:
    client.connect(args.host, args.port)
except OSError as error:
    parser.exit(1, f"Cannot connect to {args.host}:{args.port}: {error}\n")
client.loop_start()
try:
    for event in recognizer.run(kg.streaming.open_source(args.source)):
        message = client.publish(args.topic, json.dumps(dataclasses.asdict(event)), qos=1)
        message.wait_for_publish(PUBLISH_TIMEOUT_SECONDS)
        if not message.is_published():
            parser.exit(1, f"{args.host}:{args.port} did not acknowledge an event.\n")
        print(event.label, flush=True)
finally:
    client.disconnect()
    client.loop_stop()
