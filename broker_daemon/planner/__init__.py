"""Decides where and when jobs run: timelines, hierarchies, backfill, and the reasons for waiting."""
