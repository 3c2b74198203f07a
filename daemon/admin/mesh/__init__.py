"""What `join`, `leave` and `rotate` read and change in several clusters at once."""
