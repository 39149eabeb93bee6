"""Adapters that run a marker inside transformers, vLLM and llama.cpp, on a CPU or a GPU."""
