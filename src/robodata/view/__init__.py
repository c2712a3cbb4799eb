"""`robodata view`: a local server and its page, to play episodes, find the bad ones and write an edits file."""
