"""A pydicom decoding plugin over imagecodecs, for the compressions that Pillow lacks.

pydicom's own choices are under the GPL (pylibjpeg-libjpeg) or end the process on a damaged file (GDCM).
"""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import get_decoder, pixel_array
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN = "latentjax"
JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
OURS = (
    *JPEG,
    *uid.JPEGLSTransferSyntaxes,
    *(uid.JPEG2000, uid.JPEG2000Lossless, uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
)
# Each is named, so that the pixels do not depend on which other decoders are installed.
PLUGINS = (
    dict.fromkeys(OURS, PLUGIN)
    | dict.fromkeys(uid.UncompressedTransferSyntaxes, "")
    | {uid.JPEGBaseline8Bit: "pillow", uid.RLELossless: "pydicom"}
)


def decode(dataset: Dataset) -> np.ndarray:
    return pixel_array(dataset, decoding_plugin=PLUGINS[dataset.file_meta.TransferSyntaxUID])


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plugin."""
    return syntax in OURS


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    # A buffer of the declared size keeps a damaged stream from asking for more.
    out: Any = np.empty(runner.rows * runner.columns * runner.samples_per_pixel * 4, np.uint8).data
    if runner.transfer_syntax in JPEG:
        # The same space on both sides converts nothing: pydicom does that, as the header says.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space, out=out)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data, out=out)
    else:
        values = imagecodecs.jpeg2k_decode(data, planar=False, out=out)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return values.reshape(runner.rows, runner.columns, runner.samples_per_pixel).tobytes()


for _syntax in OURS:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))
