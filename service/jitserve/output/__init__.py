"""What the program prints: log lines, progress, tables and sizes."""
