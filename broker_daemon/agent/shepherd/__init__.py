"""A fork of the keeper that runs one attempt at a time, as the job's user.

It is a subreaper, so whatever the job starts stays below it, and it is what hangs if the job's file
system does. After a short job it is kept for a like one, which saves the fork and the change of user.
Nothing may be imported here after the fork, since the user may be unable to read this Python.
"""
