"""Loading and saving a model, its tokenizer and its adapters."""
