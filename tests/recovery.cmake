# The tests of recovery.
