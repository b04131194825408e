-- A row per run. A resized run has a row for each size, and their times do not overlap.
SELECT
    cluster, job_id, job_id_raw, job_number, array_task, job_name, user_name, account, partition_name, qos, state, exit_code,
    submit_time, eligible_time, start_time, end_time, held_until, elapsed_seconds, suspended_seconds,
    CASE WHEN start_time = slurm_start_time AND coalesce(eligible_time, submit_time) IS NOT NULL
         THEN greatest(0, to_unixtime(start_time) - to_unixtime(coalesce(eligible_time, submit_time)))
    END AS wait_seconds,
    CASE WHEN slurm_time_limit > 0 THEN slurm_time_limit END AS time_limit_seconds,
    alloc_cpus,
    CAST(alloc_cpus AS DOUBLE) / threads_per_core AS alloc_cores,
    alloc_nodes, alloc_gpus, gpu_models, alloc_mem_bytes, req_cpus, req_mem_bytes, peak_mem_bytes,
    cpu_used_micros / 1e6 AS cpu_used_seconds,
    -- More CPU time than the allocation could give is a fault of measurement, and stays out of averages.
    cpu_used_micros / 1e6 > 1.1 * alloc_cpus * (elapsed_seconds + 2) AS cpu_time_impossible,
    CASE WHEN elapsed_seconds > 0 AND alloc_cpus > 0
              AND coalesce(state, '') NOT IN ('RUNNING', 'SUSPENDED')
              AND cpu_used_micros / 1e6 <= 1.1 * alloc_cpus * (elapsed_seconds + 2)
         THEN least(1.0, cpu_used_micros / 1e6 * threads_per_core / alloc_cpus / elapsed_seconds)
    END AS cpu_efficiency,
    CAST(peak_mem_bytes AS DOUBLE) / alloc_mem_bytes AS mem_efficiency,
    CASE WHEN slurm_time_limit > 0 AND alloc_cpus IS DISTINCT FROM 0
         THEN CAST(elapsed_seconds AS DOUBLE) / slurm_time_limit
    END AS time_efficiency,
    node_list, req_tres, alloc_tres, priority, work_dir, comment,
    gpu_busy_permille / 1e3 AS gpu_efficiency
FROM job_records
