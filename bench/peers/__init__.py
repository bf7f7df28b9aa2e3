"""The programs that Tailrace is compared with."""
