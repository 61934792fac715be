// Two builds of this have different code at the same places.
long plugged(long value) {
    volatile long sum = FACTOR;
    return sum + value * FACTOR;
}
