"""SmolLM2 on the CPU, without torch: for the demo, the benchmark and the end-to-end tests."""
