"""One face for every library's tokenizer. None of the libraries is required."""
