import os

import torch

# Without a GPU, Triton's interpreter runs the kernels on CPU tensors. Triton reads this variable
# when it is first imported.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
