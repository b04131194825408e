-- Memory that completed jobs held and never used, by user.
SELECT user_name, count(*) AS runs,
       sum((alloc_mem_bytes - peak_mem_bytes) / 1073741824.0 * elapsed_seconds / 3600) AS unused_gib_hours,
       avg(mem_efficiency) AS mean_mem_efficiency
FROM jobs
WHERE state = 'COMPLETED' AND mem_efficiency < 1
GROUP BY user_name
ORDER BY unused_gib_hours DESC NULLS LAST
LIMIT 25
