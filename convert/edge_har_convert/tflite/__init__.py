"""TFLite graphs: building, quantizing, writing and reading them. No framework is imported."""
