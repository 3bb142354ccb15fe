"""Neural Function Modules on image benchmarks."""
