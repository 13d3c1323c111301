"""In-graph tokenizers, which return ids and offsets."""
