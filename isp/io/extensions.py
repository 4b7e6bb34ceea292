"""Lower-case file name suffixes, by file type."""

_IMAGE_SUFFIX_GROUPS = (
    ".jpg .jpeg .jpe .jif .jfif .mpo .png .apng .tif .tiff .btf .tf8 .webp .gif .bmp .dib",
    ".heic .heics .heif .heifs .hif .avif .avifs .jxl .jp2 .j2c .j2k .jpc .jpf .jpx",
    ".pbm .pgm .ppm .pnm .pfm .psd .qoi .tga .icb .vda .vst .sgi .bw .rgb .rgba .ras .pcx .dcx",
    ".blp .cur .dds .fit .fits .flc .fli .ftc .ftu .gbr .icns .ico .im .msp .pcd .pxr .xbm .xpm",
)
# Every format that `read_image` decodes. Importing Pillow to query it would slow `isp --help`.
IMAGE_SUFFIXES = frozenset(" ".join(_IMAGE_SUFFIX_GROUPS).split())
SCENE_SUFFIXES = frozenset([".exr", ".hdr", ".rgbe", ".xyze"])  # Scene-linear files.
SOURCE_SUFFIXES = IMAGE_SUFFIXES | SCENE_SUFFIXES  # Every format that `rgb2raw` converts.
CAMERA_SUFFIXES = frozenset(
    [
        ".3fr",
        ".ari",
        ".arw",
        ".bay",
        ".cr2",
        ".cr3",
        ".crw",
        ".dcr",
        ".dng",
        ".erf",
        ".fff",
        ".gpr",
        ".iiq",
        ".k25",
        ".kdc",
        ".mef",
        ".mos",
        ".mrw",
        ".nef",
        ".nrw",
        ".orf",
        ".pef",
        ".raf",
        ".raw",
        ".rw2",
        ".rwl",
        ".sr2",
        ".srf",
        ".srw",
        ".x3f",
    ]
)
VIDEO_SUFFIXES = frozenset(
    [".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".y4m"]
)
VIDEO_OUTPUT_SUFFIXES = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}  # FFmpeg format names.
RAW_SUFFIXES = CAMERA_SUFFIXES | {".npy"}  # Suffixes that are never sRGB images.
RAW_OUTPUT_SUFFIXES = (".dng", ".npy", ".png")
IMAGE_OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
SUFFIXES_16_BIT = (".png", ".tif", ".tiff")  # Image formats that support 16 bits.
# Suffixes that denote RAW only if the user describes it: by `size`, and by `pattern` or `camera`.
DUMP_SUFFIXES = frozenset([".raw", ".bin", ".dat", ".raw10", ".raw12", ".raw14", ".raw16", ".mipi"])
COUNT_FILE_SUFFIXES = frozenset([".pgm", ".mat"])


def get_raw_suffixes(has_size: bool, has_sensor: bool) -> frozenset[str]:
    """Return the suffixes that denote RAW, given `size`, and given `pattern` or `camera`."""
    dump_suffixes = DUMP_SUFFIXES if has_size else ()
    return RAW_SUFFIXES.union(dump_suffixes, COUNT_FILE_SUFFIXES if has_sensor else ())
