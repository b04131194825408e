-- GPU-hours by user, with the CPUs held for each card.
SELECT user_name, count(*) AS runs, sum(alloc_gpus * elapsed_seconds) / 3600.0 AS gpu_hours,
       avg(CAST(alloc_cpus AS DOUBLE) / alloc_gpus) AS cpus_per_gpu
FROM jobs
WHERE alloc_gpus > 0
GROUP BY user_name
ORDER BY gpu_hours DESC NULLS LAST
