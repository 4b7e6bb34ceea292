"""Rebuild the shipped sensor and noise tables: python -m benchmarks.sensors DATA_DIRECTORY

Also prints how many real as-shot white balances lie within each random camera's distribution.
"""

import json
import re
import sys
from pathlib import Path

import colour
import numpy as np

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "isp"
SPECTRAL_SHAPE = colour.SpectralShape(380, 780, 5)


def build_illuminants():
    """Return the illuminant spectra, keyed by kind and then by name."""

    def build_daylight(kelvin):
        return colour.sd_CIE_illuminant_D_series(colour.temperature.CCT_to_xy_CIE_D(kelvin))

    standard = colour.SDS_ILLUMINANTS
    return {
        "daylight": {
            f"{kelvin} K": build_daylight(kelvin) for kelvin in (4000, 4500, 5000, 5500, 6500, 8000)
        },
        "tungsten": {
            f"{kelvin} K": colour.sd_blackbody(kelvin, SPECTRAL_SHAPE)
            for kelvin in (2600, 2856, 3400)
        },
        "fluorescent": {name: standard[name] for name in ("FL2", "FL7", "FL11")},
        "led": {name: standard[name] for name in ("LED-B2", "LED-B3", "LED-B5")},
    }


def read_spectra(path):
    """Return the header and the spectra (wavelengths, n) of a rawtoaces file."""
    document = json.loads(path.read_bytes())
    values = document["spectral_data"]["data"]["main"]
    spectra = np.array([values[f"{wavelength:.0f}"] for wavelength in SPECTRAL_SHAPE.wavelengths])
    return document["header"], spectra


def fit_sensor(sensitivities, reflectances, illuminant):
    """Return the red and blue gains, followed by the nine entries of the sRGB-to-camera matrix."""
    power = illuminant.copy().align(SPECTRAL_SHAPE).values
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"]
    matching_functions = observer.copy().align(SPECTRAL_SHAPE).values
    radiance = reflectances.T * power
    white_xyz = power @ matching_functions
    neutral = power @ sensitivities
    xyz = radiance @ matching_functions / white_xyz[1]
    srgb = colour.XYZ_to_sRGB(
        xyz, colour.XYZ_to_xy(white_xyz), "Bradford", apply_cctf_encoding=False
    )
    balanced = radiance @ sensitivities / neutral
    # Least squares on differences from green, so that each row sums to 1.
    green = srgb[:, 1:2]
    red_column, blue_column = np.linalg.lstsq(srgb[:, ::2] - green, balanced - green)[0]
    matrix = np.stack([red_column, 1 - red_column - blue_column, blue_column], 1)
    gains = neutral[1] / neutral[::2]
    return [*gains, *matrix.ravel()]


def build_sensor_table(directory):
    """Return the contents of sensors.json, from the rawtoaces files in `directory`."""
    _, reflectances = read_spectra(directory / "training_spectral.json")
    illuminants = {
        (kind, name): spectrum
        for kind, spectra in build_illuminants().items()
        for name, spectrum in spectra.items()
    }
    sensors = {}
    for path in sorted(directory.glob("*_380_780_5.json")):
        header, sensitivities = read_spectra(path)
        rows = [
            fit_sensor(sensitivities, reflectances, spectrum) for spectrum in illuminants.values()
        ]
        sensors[f"{header['manufacturer']} {header['model']}"] = np.round(rows, 4).tolist()
    return {
        "source": "Derived from the spectral sensitivities and training reflectances of "
        "rawtoaces-data, Academy Software Foundation, Apache-2.0.",
        "columns": "For each light: the red and the blue gain, then sRGB to camera, row by row.",
        "lights": [[kind, name] for kind, name in illuminants],
        "sensors": sensors,
    }


def build_eld_table(path):
    """Return the contents of eld.json, from the ELD calibrations in `path`."""
    prefixes = {"CanonEOS": "canon-", "Nikon": "nikon-", "Sony": "sony-"}
    cameras = {}
    for eld_name, calibration in json.loads(path.read_bytes()).items():
        fits = [calibration["Profile-1"][key] for key in ("G_scale", "R_scale")]
        parameters = {
            "gain_dn_per_electron": [calibration["Kmin"], calibration["Kmax"]],
            "log_scale_fits": [[fit[key] for key in ("slope", "bias", "sigma")] for fit in fits],
            "tukey_lambda": calibration["G_shape"],
            "bias_dn": calibration["color_bias"],
        }
        name = re.sub("|".join(prefixes), lambda match: prefixes[match[0]], eld_name).lower()
        cameras[name] = {key: np.round(value, 5).tolist() for key, value in parameters.items()}
    return {
        "source": "The calibrations of Wei, Fu, Yang and Huang, CVPR 2020 (ELD), MIT licence.",
        "columns": "Fits are slope, intercept and scatter against log gain: Tukey scale, then row.",
        "cameras": cameras,
    }


def write_table(path, table):
    """Write `table` as indented JSON, with each innermost list on one line."""
    text = json.dumps(table, indent=1)
    text = re.sub(r"\[\n([^][{}]*)\]", lambda match: f"[{' '.join(match[1].split())}]", text)
    path.write_text(text + "\n")


def build_sensor_profiles(path):
    """Yield the shipped `isp.Sensor`s, from the table of Feng et al.'s noise calibrations."""
    import isp
    from isp.cameras.sensors import MATRICES, SENSOR_NAMES, WHITE_BALANCES

    rows = np.genfromtxt(path, names=True, dtype=None, delimiter="\t", encoding="utf-8")
    for key, name, title, colour_name, iso in (
        ("SonyA7S2", "sony-a7s2", "Sony A7S II", "sony-ilce-7sm2", None),
        ("IMX686", "sony-imx686", "Sony IMX686 phone sensor", None, (100, 6400)),
    ):
        selected = rows[rows["camera"] == key]
        black, white = int(selected["bl"][0]), int(selected["wp"][0])
        isos = []
        for row in selected:
            # The Gaussian sigma, since the IMX686's Tukey scale implies 1.6 to 1.7 times as much.
            noise = isp.Noise.from_counts(row["Kmax"], row["sigGs"], white - black)
            row_variance = (row["sigR"] / (white - black)) ** 2
            noise = noise.replace(tukey_lambda=row["lam"], row_variance=row_variance)
            isos.append(isp.IsoNoise(row["iso"], noise))
        indices = [SENSOR_NAMES.index(colour_name)] if colour_name else slice(None)
        colours = (table[indices].mean(0).round(4) for table in (WHITE_BALANCES, MATRICES))
        colour_text = (
            "Its colours are computed from its spectral sensitivities (rawtoaces-data)."
            if colour_name
            else "Its colours are generic: the mean of the 52 sensors of `random`."
        )
        yield isp.Sensor(
            isp.standard_camera(levels=isp.stages.Levels(black, white)),
            isos,
            list(map(isp.Light, *colours)),
            iso=iso,
            name=name,
            description=f"For each picture: a {title} at a random ISO, with its measured noise "
            "(Feng et al.), in whole counts.",
            report=f"The levels, and the gain, read noise and row noise at {len(isos)} ISOs, are "
            "from Feng et al., github.com/fenghansen/PNNP (Apache-2.0).\n"
            f"{colour_text}\n"
            "Generic: the RGGB pattern, the frequencies of the lights and ISOs, and the exposure.\n"
            "Absent: lens shading, optical blur, dark shading and dark frames.",
        )


def read_real_gains(data_directory):
    """Return the as-shot red and blue gains (n, 2) of the real RAW files that record them."""
    from scipy.io import loadmat

    import isp

    paths = sorted(
        path for name in ("canon-s40", "raw-files") for path in (data_directory / name).iterdir()
    )
    raws = [isp.read_raw(path) for path in paths]
    # A linear file is already white-balanced, and unit gains mean that none were recorded.
    gains = [raw.shot.white_balance.numpy() for raw in raws if raw.pattern]
    gains = [gain for gain in gains if (gain != 1).any()]
    sidd_path = next((data_directory / "phones").glob("*.MAT"))
    sidd_metadata = loadmat(sidd_path, simplify_cells=True)["metadata"]
    gains = np.array([*gains, 1 / sidd_metadata["AsShotNeutral"]])
    return gains[:, ::2] / gains[:, 1:2]


def is_within_distribution(camera, gains):
    """Return whether each of `gains` (n, 2) is in the 95% highest-density region of `camera`."""
    import torch

    import isp

    log_gains = isp.rgb2raw(torch.zeros(4000, 3, 2, 2), camera, seed=0).shot.white_balance.log()
    samples = log_gains[:, ::2] - log_gains[:, 1:2]

    def compute_neighbour_distance(points):
        return torch.cdist(points, samples).kthvalue(20).values

    threshold = compute_neighbour_distance(samples).quantile(0.95)
    return compute_neighbour_distance(torch.tensor(gains).float().log()) <= threshold


def main(data_directory):
    sensor_table = build_sensor_table(data_directory / "sensors" / "spectral")
    write_table(PACKAGE_DIRECTORY / "cameras" / "sensors.json", sensor_table)
    eld_table = build_eld_table(data_directory / "sensors" / "eld-noise.json")
    write_table(PACKAGE_DIRECTORY / "noise" / "eld.json", eld_table)
    for sensor in build_sensor_profiles(data_directory / "sensors" / "noise-by-iso.tsv"):
        profile_path = PACKAGE_DIRECTORY / "cameras/profiles/sensors" / f"{sensor.name}.json"
        sensor.save(profile_path, overwrite=True)
    gains = read_real_gains(data_directory)
    for camera in ("random", "upi-random"):
        covered_count = is_within_distribution(camera, gains).sum()
        print(f"{camera} covers {covered_count} of {len(gains)} real files")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
