"""Speed and memory against the fastest peers. `make bench` rewrites docs/benchmarks.md."""
