"""The four steps of a lesson: encode, add, solve and calibrate. `lessons.py` calls them in turn.

None of them changes its arguments or the model's folder. An edit makes its own draft, and takes the last two steps.
"""
