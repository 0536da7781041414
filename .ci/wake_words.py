"""An app that knows only openwakeword. It listens to espeak-ng, and saves each frame's scores to a file."""

import subprocess
import sys

import numpy as np
from openwakeword.model import Model
from scipy.io import wavfile
from scipy.signal import resample_poly

WAKES = {"alexa": {"alexa"}, "hey jarvis": {"hey_jarvis"}, "good morning": set()}

(saved,) = sys.argv[1:]
np.random.seed(0)  # it fills its buffers with noise
model, scores = Model(), []
for words, wakes in WAKES.items():
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "-w", f"{saved}.wav", words], check=True)
    rate, samples = wavfile.read(f"{saved}.wav")
    clip = resample_poly(samples.astype(float), 16_000, rate).astype(np.int16)
    frames = model.predict_clip(clip, padding=2)
    heard = {name for frame in frames for name, score in frame.items() if score > 0.5}
    assert heard == wakes, f"{words!r} was heard as {heard}"
    scores += [list(frame.values()) for frame in frames]
np.save(saved, scores)
