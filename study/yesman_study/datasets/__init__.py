"""Built-in and external datasets, and the chat cases built from them."""
