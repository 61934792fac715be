"""Loads some of Python's own tests, prints `ready`, and runs them once its input ends."""

import ctypes
import signal
import sys
import unittest

NAMES = [
    "test_bisect.TestErrorHandlingC",
    "test_contextlib.ContextManagerTestCase",
    "test_exception_variations",
    "test_generators.ExceptionTest",
    "test_signal.PosixTests.test_getsignal",
    "test_thread.TestForkInThread",
    "test_yield_from",
]
tests = unittest.defaultTestLoader.loadTestsFromNames("test." + name for name in NAMES)
signal.alarm(600)
print("ready", flush=True)
sys.stdin.read()

result = tests.run(unittest.TestResult())
for _ in range(100):
    ctypes.pythonapi.Py_GetCopyright()
print("over 50 tests:", result.testsRun > 50, "failures:", result.errors + result.failures)
