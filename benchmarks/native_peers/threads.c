/* Deals the parts of an ISPC job to OpenMP's threads. */
void run(void (*job)(void *, int, int), void *args, int parts) {
#pragma omp parallel for schedule(dynamic) if (parts > 1)
    for (int part = 0; part < parts; part++) job(args, part, parts);
}
