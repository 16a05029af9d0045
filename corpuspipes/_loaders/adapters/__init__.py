"""One adapter for each foreign loader or trainer. Each acts only on a dataset that holds our pipes."""
