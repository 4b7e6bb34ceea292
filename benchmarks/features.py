"""Time each feature by input size: python -m benchmarks.features PHOTOS WORK [WORD]...

Each cell is one run in a separate process, on all cores (Linux only). A command is timed as a whole
process; a call is timed after a warm-up call on the smallest input. A WORD selects the column with
that name, or the rows whose names contain it. The inputs are generated from PHOTOS into the
directory WORK, and take 1 GB.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, product
from pathlib import Path

from benchmarks.tables import print_header, print_row

IMAGE_SIZES = {"64x64": (64, 64), "12 MP": (3000, 4000), "120 MP": (9000, 13334)}
FILE_COUNTS = {"10 files": 10, "10,000 files": 10_000}  # Each image is 64x64.

READ_IMAGE = "image = isp.read_image('a.jpg', torch.uint8)"
READ_RAW = "raw = isp.read_raw('a.dng')"
WRITE_CHOICE_CSV = (
    "output.mkdir(parents=True); a = os.path.abspath('a.jpg'); "
    "(output / 'a.csv').write_text(f'reference,a,b,choice\\n{a},{a},{a},a')"
)
# Row name -> (setup, timed statement). Both run in a directory that holds a.jpg and a.dng.
CALLS = {
    "`read_image`, JPEG": ("", "isp.read_image('a.jpg', torch.uint8)"),
    "`write_image`, PNG": (READ_IMAGE, "isp.write_image(output / 'a.png', image)"),
    "`read_raw`": ("", "isp.read_raw('a.dng')"),
    "`Raw.save`": (READ_RAW, "raw.save(output / 'a.dng')"),
    "`rgb2raw`": (READ_IMAGE, "isp.rgb2raw(image, 's7')"),
    "`rgb2raw`, `adaptive`": (
        f"{READ_IMAGE}; net = learned.load(model)",
        "isp.rgb2raw(image, net)",
    ),
    "`raw2rgb`": (READ_RAW, "isp.raw2rgb(raw, dtype=torch.uint8)"),
    "`add_noise`": (READ_RAW, "isp.add_noise(raw, 'eld')"),
    "`NoisyPairs`, no crop": (READ_IMAGE, "isp.NoisyPairs(crop=None)(image)"),
    "`Noise.fit`": (  # It refuses images that do not determine the noise, after all the work.
        f"{READ_RAW}; from contextlib import suppress",
        "with suppress(ValueError): isp.Noise.fit([raw] * (8 if raw.size[0] < 100 else 1))",
    ),
    "`psnr`": (f"{READ_RAW}; x = raw.packed; y = x * 0.9", "isp.metrics.psnr(x, y)"),
    "`ssim`": (f"{READ_RAW}; x = raw.packed; y = x * 0.9", "isp.metrics.ssim(x, y)"),
    "`imresize`, by 1/4": (READ_IMAGE, "isp.imresize(image, 1 / 4)"),
    "Plotting a `Raw`": (READ_RAW, "raw._repr_png_()"),
    "Plotting a trace": (READ_RAW, "raw.camera.trace(raw)._repr_png_()"),
    "`explore`": (READ_RAW, "isp.explore(raw)"),
    "`align`": (f"{READ_IMAGE}; {READ_RAW}", "isp.align(raw, image)"),
    "`calibrate`": ("", "isp.calibrate([('a.dng', 'a.jpg')])"),
    "`rank`, two cameras": ("", "isp.rank([('a.dng', 'a.jpg')], ['s7', 'upi'])"),
    "`synthesize`": ("", "isp.synthesize('a.jpg', output)"),
    "`compare`": ("", "isp.compare('a.jpg', 'a.jpg')"),
    "`study`, one choice": (WRITE_CHOICE_CSV, "isp.study(output / 'a.csv')"),
    "`evaluate`": ("", "isp.evaluate([('a.dng', 'a.jpg')], 's7')"),
}
DIRECTORY_CALLS = {
    "`NoisyPhotos`, an epoch": (
        "",
        "sum(1 for _ in isp.NoisyPhotos('.', isp.NoisyPairs(crop=32)))",
    ),
    "`Noise.fit`": (
        "from contextlib import suppress",
        "with suppress(ValueError): isp.Noise.fit('.')",
    ),
    "`calibrate`": ("", "isp.calibrate('.', flow=None)"),
    "`evaluate`": ("", "isp.evaluate('.', 's7', flow=None)"),
}
COMMANDS = [
    "demo a.jpg -o {output}",
    "rgb2raw a.jpg -o {output}",
    "rgb2raw a.jpg -o {output} --camera {model}",
    "raw2rgb a.dng -o {output}",
    "synthesize a.jpg -o {output}",
    "compare a.jpg a.jpg",
    "calibrate . -o {output}/a.json",
    "evaluate . --camera s7",
    "train ../{column}-twice -o {output}/a.safetensors --steps 20",
]
DIRECTORY_COMMANDS = [
    "rgb2raw . -o {output}",
    "raw2rgb . -o {output}",
    "synthesize . -o {output}",
    "compare . .",
    "calibrate . -o {output}/a.json --align none",
    "evaluate . --camera s7 --align none",
    "train . -o {output}/a.safetensors --align none --steps 20",
]
CALL_SCRIPT = """
import os, pathlib, time, torch, isp, learned
model = {model!r}
for index, directory in enumerate({directories!r}):
    os.chdir(directory)
    output = pathlib.Path({output!r}, str(index))
    {setup}
    start = time.perf_counter()
    {statement}
print(time.perf_counter() - start)
"""


def generate_inputs(photo_directory, work_directory):
    """Write a directory of pairs for each column, and a model. Large images are tiled crops."""
    import numpy as np

    import isp
    import learned
    from isp.io.image_input import as_array

    photos = cycle([as_array(path) for path in sorted(photo_directory.iterdir())])
    rng = np.random.default_rng(0)

    def sample_crop(size):
        photo = next(photos)
        top, left = rng.integers(np.array(photo.shape[:2]) - size + 1)
        return photo[top : top + size, left : left + size]

    def write_pair(stem, image):
        isp.write_image(f"{stem}.jpg", image)
        raw = isp.add_noise(isp.rgb2raw(image, "s7"), isp.Noise(2e-4, 1e-6), seed=0, clip=True)
        raw.save(f"{stem}.dng")

    for name, (height, width) in IMAGE_SIZES.items():
        tile_size = min(height, 500)
        tiles = [
            [[sample_crop(tile_size)] for _ in range(0, width, tile_size)]
            for _ in range(0, height, tile_size)
        ]
        write_pair(work_directory / name / "a", np.block(tiles)[:height, :width])
        training_directory = work_directory / f"{name}-twice"  # Training requires two scenes.
        training_directory.mkdir()
        for path, stem in product((work_directory / name).iterdir(), "ab"):
            (training_directory / f"{stem}{path.suffix}").hardlink_to(path)
    for name, file_count in FILE_COUNTS.items():
        for index in range(file_count):
            write_pair(work_directory / name / f"{index:05}", sample_crop(384)[::6, ::6])
    learned.build("adaptive", "s7").save(work_directory / "model.safetensors")


def measure_process(command, directory, output_directory, *, is_self_timed=False):
    """Run `command` in `directory`, and return its time and peak memory as a table cell.

    `output_directory` is deleted first. With `is_self_timed`, the time is the number of seconds
    that the process prints; otherwise it is the wall time of the whole process.
    """
    shutil.rmtree(output_directory, ignore_errors=True)
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return "failed"
    seconds = float(stdout) if is_self_timed else time.perf_counter() - start
    rounded_seconds = float(f"{seconds:.2g}")
    return f"{rounded_seconds:g} s, {usage.ru_maxrss / 1e6:.1f} GB"


def print_table(columns, calls, commands, work_directory, filters):
    """Measure and print the cells that `filters` select, or every cell if there are none."""
    output = str(work_directory / "out")
    model = str(work_directory / "model.safetensors")
    warm_up_column = next(iter(columns))

    def measure_call(setup, statement, column):
        directories = [str(work_directory / name) for name in (warm_up_column, column)]
        script = CALL_SCRIPT.format(
            directories=directories, setup=setup, statement=statement, output=output, model=model
        )
        command = [sys.executable, "-c", script]
        return measure_process(command, work_directory, output, is_self_timed=True)

    def measure_command(template, column):
        arguments = [
            argument.format(column=column, output=output, model=model)
            for argument in shlex.split(template)
        ]
        command = [sys.executable, "-m", "isp", *arguments]
        return measure_process(command, work_directory / column, output)

    rows = {name: partial(measure_call, *call) for name, call in calls.items()}
    for template in commands:
        suffix = ", `adaptive`" if "{model}" in template else ""
        rows[f"`isp {template.split()[0]}`{suffix}"] = partial(measure_command, template)
    column_filters = [word for word in filters if word in IMAGE_SIZES | FILE_COUNTS]
    row_filters = [word for word in filters if word not in column_filters]
    selected_columns = column_filters or columns
    print()
    print_header("Feature", *columns)
    for name, measure in rows.items():
        if not row_filters or any(word in name for word in row_filters):
            cells = [measure(column) if column in selected_columns else "" for column in columns]
            print_row(name, *cells)


def main(photo_directory, work_directory, filters):
    if not work_directory.exists():
        # Use a subprocess: this process's peak memory would count towards every later child's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(generate_inputs, photo_directory, work_directory).result()
    print_table(IMAGE_SIZES, CALLS, COMMANDS, work_directory, filters)
    print_table(FILE_COUNTS, DIRECTORY_CALLS, DIRECTORY_COMMANDS, work_directory, filters)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3:])
