"""Rebuild a shipped profile: python -m benchmarks.shipped {canon-s40,s7,p20} DATA_DIRECTORY"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import isp
from benchmarks.real_pairs import load_phone_pair
from isp.stages import ColourMatrix

PROFILE_DIRECTORY = Path(isp.__file__).parent / "cameras" / "profiles"
SINGLE_FRAME_DESCRIPTION = (
    "{}. Rests on one approximate frame: an 8-bit preview of a RAW from AIM 2022 (Conde, Timofte "
    "et al.; {}). Every picture gets the same gains."
)
DESCRIPTIONS = {
    "canon-s40": "Canon PowerShot S40. Fitted on six real indoor CRW files and their embedded "
    "JPEGs (Tyler Thorsted, digicam_corpus, CC0).",
    "s7": SINGLE_FRAME_DESCRIPTION.format("Samsung Galaxy S7", "data of Schwartz et al."),
    "p20": SINGLE_FRAME_DESCRIPTION.format("Huawei P20", "data of Ignatov et al."),
}


def calibrate_shipped_camera(name, data_directory):
    """Return the `isp.calibrate` result for the shipped camera `name`."""
    if name == "canon-s40":
        return isp.calibrate(data_directory / name, name=name)
    pair = load_phone_pair(data_directory, name)
    if name == "s7":  # The published matrix is the prior for colours that the frame lacks.
        matrices_path = data_directory / "sensors" / "galaxy-s7-matrices.json"
        matrices = json.loads(matrices_path.read_bytes())
        matrix = ColourMatrix.from_xyz(matrices["adobe_d65_xyz_to_camera"])
        camera = pair.raw.camera.replace(matrix=matrix)
        pair = replace(pair, raw=pair.raw.replace(camera=camera))
    return isp.calibrate([pair], name=name)


def main(name, data_directory):
    calibration = calibrate_shipped_camera(name, data_directory)
    camera = calibration.camera.replace(description=DESCRIPTIONS[name])
    camera.save(PROFILE_DIRECTORY / f"{name}.json", overwrite=True)
    print(calibration.report)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
