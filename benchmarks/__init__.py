"""Speed and accuracy benchmarks. The results are in docs/benchmarks.md."""
