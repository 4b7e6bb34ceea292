"""The entry point of `python -m isp`, which `torchrun` uses to start the command."""

from isp.cli import app

if __name__ == "__main__":
    app(prog_name="isp")
