"""Where unfinished work is kept, who may write it, and how it becomes the output."""
