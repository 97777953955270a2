# The tests of service.
