"""Audio and video files with chosen timestamps."""

from fractions import Fraction

import av
import numpy as np


def mux(path, pieces, kind, codec, options=None, video=None, rate=16000):
    """`pieces` are timestamps in seconds, each with its samples. `video` is a start and an end."""
    with av.open(str(path), "w", kind, container_options=options) as container:
        channels = np.atleast_2d(pieces[0][1]).shape[0]
        layout, packets = ("mono", "stereo")[channels - 1], []
        stream = container.add_stream(codec, rate, layout=layout)
        stream.bit_rate = 32000
        if video:
            pictures = container.add_stream("mpeg2video", 25, width=16, height=16)
            for number in range(25 * video[0], 25 * video[1]):
                picture = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                picture.pts, picture.time_base = number, Fraction(1, 25)
                packets += pictures.encode(picture)
            packets += pictures.encode()
        for seconds, samples in pieces:
            frame = av.AudioFrame.from_ndarray(np.atleast_2d(samples), "fltp", layout)
            frame.sample_rate, frame.pts = rate, round(seconds * rate)
            frame.time_base = Fraction(1, rate)
            packets += stream.encode(frame)
        packets += stream.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
