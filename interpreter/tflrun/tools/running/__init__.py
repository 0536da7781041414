"""`run`: one call, a stream of calls or a folder of files, and what is shown, saved and checked of them."""
