"""Reading torch checkpoints in both of their container formats, without executing them."""

import pytest
import torch

from isp.io.checkpoint import read_tensors


@pytest.fixture(params=[True, False], ids=["zip", "legacy"])
def save_checkpoint(request, tmp_path):
    def save_content(content):
        torch.save(content, tmp_path / "a.pth", _use_new_zipfile_serialization=request.param)
        return tmp_path / "a.pth"

    return save_content


def test_read_tensors_restores_dtypes_and_views(save_checkpoint):
    dtypes = [torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64]
    dtypes += [torch.bfloat16, torch.float16, torch.float32, torch.float64]
    storage = torch.rand(4, 6)
    expected = {str(dtype): (100 * torch.rand(3, 5)).to(dtype) for dtype in dtypes}
    expected |= {"transposed": storage.T, "offset": storage[2:, 1::2], "empty": torch.ones(0)}
    # Over 255 memo entries, so that the pickle uses its long opcodes.
    expected |= {f"layer{index}": torch.nn.Parameter(torch.rand(2)) for index in range(100)}
    expected["repeated"] = storage[0]
    actual = read_tensors(save_checkpoint({"epoch": 3, "state_dict": expected}))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_read_tensors_does_not_execute_code(save_checkpoint, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    with pytest.raises(ValueError, match="not a file of plain tensors"):
        read_tensors(save_checkpoint({"weight": torch.ones(2), "payload": Payload()}))
    assert not (tmp_path / "executed").exists()


def test_read_tensors_rejects_truncated_legacy_file(tmp_path):
    path = tmp_path / "a.pth"
    torch.save({"weight": torch.ones(100)}, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(EOFError, match="396 of 400 bytes"):
        read_tensors(path)
