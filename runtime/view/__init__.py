"""Pure views of a log: events in, updates and transcripts out."""
