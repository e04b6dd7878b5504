"""Ask a model, whether it is a folder, a run or a name at an OpenAI-compatible endpoint."""
