"""Small models on the CPU, without torch: for the demo, benchmarks and end-to-end tests."""
