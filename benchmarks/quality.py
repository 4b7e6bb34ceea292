"""Compare demosaic quality with LibRaw's AHD: python -m benchmarks.quality IMAGE_DIRECTORY"""

import sys
import tempfile
from pathlib import Path

import rawpy
import torch

import isp
from benchmarks.tables import print_header, print_row
from isp.core.image import as_float
from isp.io.image_input import as_pixels
from isp.stages import Gamma, ToneCurve

METHODS = ("bilinear", "malvar", "menon", "soft-menon")
BORDER = 10


def compute_psnr(test, reference):
    """Return the PSNR in dB of two images (3, H, W), excluding `BORDER` pixels at each edge."""
    error = (test - reference)[:, BORDER:-BORDER, BORDER:-BORDER]
    return -10 * error.square().mean().log10().item()


def compare_with_ahd(image, methods=(None,)):
    """Convert `image` to a DNG. Return the PSNR of each of `methods`, followed by that of AHD."""
    rgb = as_float(as_pixels(image))
    # LibRaw applies no tone curve or exposure, so the camera has neither.
    camera = isp.load_camera().replace(tone=ToneCurve())
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/image.dng"
        isp.rgb2raw(rgb, camera, shot=isp.Shot(exposure=1)).save(path)
        developed = [isp.raw2rgb(path, demosaic=method) for method in methods]
        with rawpy.imread(path) as source:
            linear = source.postprocess(
                demosaic_algorithm=rawpy.DemosaicAlgorithm.AHD,
                use_camera_wb=True,
                no_auto_bright=True,
                adjust_maximum_thr=0,
                gamma=(1, 1),
                output_bps=16,
            )
    developed.append(Gamma()(torch.from_numpy(linear / 65535).permute(2, 0, 1)))
    return [compute_psnr(result, rgb) for result in developed]


def main(directory):
    suffixes = (".png", ".jpg", ".webp")
    paths = [path for path in sorted(directory.iterdir()) if path.suffix in suffixes]
    scores = torch.tensor([compare_with_ahd(path, METHODS) for path in paths])
    ahd_scores = scores[:, -1]
    print(f"{len(paths)} images")
    print_header("Method", "Mean PSNR, dB", "Minimum gain over AHD, dB")
    for name, column in zip((*METHODS, "LibRaw's AHD"), scores.T, strict=True):
        print_row(name, f"{column.mean():.2f}", f"{(column - ahd_scores).min():+.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
