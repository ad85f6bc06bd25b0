"""Keys and other secrets: finding them, and keeping them out of what is stored or shown."""
