-- Runs and CPU-hours by the number of CPUs held.
SELECT CASE WHEN alloc_cpus = 1 THEN 1 WHEN alloc_cpus <= 8 THEN 2 WHEN alloc_cpus <= 32 THEN 9
            WHEN alloc_cpus <= 128 THEN 33 WHEN alloc_cpus <= 1024 THEN 129 ELSE 1025 END AS cpus_from,
       count(*) AS runs, sum(alloc_cpus * elapsed_seconds) / 3600.0 AS cpu_hours
FROM jobs
WHERE alloc_cpus > 0
GROUP BY cpus_from
ORDER BY cpus_from
