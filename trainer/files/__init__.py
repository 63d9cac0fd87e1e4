"""What a run keeps on disk, and every durable change to it."""
