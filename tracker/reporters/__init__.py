"""Who is told about jobs. A reporter writes to the outside, and stores nothing."""
