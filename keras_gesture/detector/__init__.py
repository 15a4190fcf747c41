"""The learned, causal gesture detector, as pure functions in `keras.ops`.

Each frame's hands become observations (`observations`, and `keypoints` where there are no
landmarks). A fixed-size memory summarizes their history (`memory`), a small network scores it
(`network`), and thresholds with hysteresis turn the scores into events (`events`).
"""
