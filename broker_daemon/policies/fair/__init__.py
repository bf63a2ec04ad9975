"""The default queue `order`. It draws on run times (`history`), usage (`shares`) and `floods`."""
