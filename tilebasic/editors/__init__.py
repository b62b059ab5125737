"""Support for text editors: the language server, the formatter and syntax colours."""
