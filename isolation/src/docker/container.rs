//! One container: its limits, its readings and its end.

use std::{collections::HashMap, net::IpAddr, path::PathBuf, time::Duration};

use bollard::{
    Docker,
    models::{
        ContainerCpuStats, ContainerCreateBody, ContainerStatsResponse, HealthConfig, HostConfig,
        HostConfigLogConfig, Mount, MountType,
    },
    query_parameters::{LogsOptions, StatsOptions},
};
use futures_util::StreamExt;
use insitu_process::{Ending, Gauge, Meter, Usage};
use tokio::time::timeout;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::{DockerError, Network, uncancelled};

/// Where a container finds the duplicate's `files`.
pub(crate) const FILES_FOLDER: &str = "/insitu";
/// Docker refuses a lower limit.
const MIN_MEMORY: u64 = 6 << 20;
const CPU_PERIOD_MICROS: i64 = 100_000;
const LOW_CPU_SHARES: i64 = 110;
const MAX_THREADS: i64 = 4096;
/// For questions that only improve a report.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct ContainerSpec {
    pub component: String,
    pub image: String,
    pub command: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub files: Option<PathBuf>,
    pub millicores: Option<u64>,
    pub memory_limit: Option<u64>,
}

impl ContainerSpec {
    fn into_body(self, network: &Network) -> ContainerCreateBody {
        let signed = |amount: u64| i64::try_from(amount).unwrap_or(i64::MAX);
        let memory = self.memory_limit.map(|limit| signed(limit.max(MIN_MEMORY)));
        let quota =
            |millicores| signed(millicores).max(10).saturating_mul(CPU_PERIOD_MICROS / 1000);
        let files = self.files.map(|folder| Mount {
            typ: Some(MountType::BIND),
            source: Some(folder.to_string_lossy().into_owned()),
            target: Some(FILES_FOLDER.into()),
            // The agent may lack the right to remove what a container writes.
            read_only: Some(true),
            ..Default::default()
        });
        let host_config = HostConfig {
            network_mode: Some(network.name.clone()),
            mounts: files.map(|mount| vec![mount]),
            memory,
            memory_swap: memory,
            cpu_period: Some(CPU_PERIOD_MICROS),
            cpu_quota: self.millicores.map(quota),
            cpu_shares: Some(LOW_CPU_SHARES),
            pids_limit: Some(MAX_THREADS),
            oom_score_adj: Some(1000),
            cap_drop: Some(vec!["NET_RAW".into()]),
            // The node's default driver may send the copy's output to the business logs.
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".into()),
                config: Some(HashMap::from([("max-size".into(), "1m".into())])),
            }),
            ..Default::default()
        };
        let mut labels = network.labels.clone();
        labels.insert("insitu.component".into(), self.component);
        let environment = self.environment.iter().map(|(name, value)| format!("{name}={value}"));
        ContainerCreateBody {
            image: Some(self.image),
            cmd: (!self.command.is_empty()).then_some(self.command),
            env: Some(environment.collect()),
            labels: Some(labels),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..Default::default()
            }),
            host_config: Some(host_config),
            ..Default::default()
        }
    }
}

/// A started container. It is removed by its trial's label, not by dropping this.
pub(crate) struct Container {
    docker: Docker,
    id: String,
    /// None if it exited at once.
    pub ip: Option<IpAddr>,
    memory_limit: Option<u64>,
    _readings: AbortOnDropHandle<()>,
}

impl Container {
    pub async fn start(
        network: &Network,
        spec: ContainerSpec,
        meter: &Meter,
        cleanup_tasks: &TaskTracker,
    ) -> Result<Self, DockerError> {
        let (docker, memory_limit) = (network.docker.clone(), spec.memory_limit);
        let (client, body) = (docker.clone(), spec.into_body(network));
        let create_and_start = async move {
            let id = client.create_container(None, body).await?.id;
            client.start_container(&id, None).await.map(|_| id)
        };
        let id = uncancelled(cleanup_tasks, create_and_start).await?;
        let settings = docker.inspect_container(&id, None).await?.network_settings;
        let endpoint = settings.and_then(|settings| settings.networks?.remove(&network.name));
        let ip = endpoint.and_then(|endpoint| endpoint.ip_address?.parse().ok());
        let readings = tokio::spawn(take_readings(docker.clone(), id.clone(), meter.gauge()));
        Ok(Self { docker, id, ip, memory_limit, _readings: AbortOnDropHandle::new(readings) })
    }

    /// Waits for the container to stop, and says how it did.
    pub async fn ended(&self) -> String {
        loop {
            self.docker.wait_container(&self.id, None).next().await;
            if let Some(fault) = self.fault().await {
                return fault;
            }
            tokio::time::sleep(super::RETRY_PAUSE).await;
        }
    }

    /// Completes a sentence about the container, unless it is running well.
    pub async fn fault(&self) -> Option<String> {
        let state =
            match timeout(REPORT_TIMEOUT, self.docker.inspect_container(&self.id, None)).await {
                Ok(Ok(container)) => container.state?,
                Ok(Err(error)) => return Some(format!("was lost ({})", DockerError::from(error))),
                Err(_) => return None,
            };
        let code = state.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(-1);
        match (state.oom_killed, self.memory_limit) {
            (Some(true), Some(limit)) => Some(Ending::OverMemory { limit }.to_string()),
            _ if state.paused == Some(true) => Some("was paused".into()),
            _ if state.running == Some(true) => None,
            _ => Some(Ending::Code(code).to_string()),
        }
    }

    pub async fn logs(&self) -> Vec<u8> {
        let last =
            LogsOptions { stdout: true, stderr: true, tail: "100".into(), ..Default::default() };
        let mut lines = self.docker.logs(&self.id, Some(last));
        let mut logs = Vec::new();
        while let Ok(Some(Ok(line))) = timeout(REPORT_TIMEOUT, lines.next()).await {
            logs.extend(line.into_bytes());
        }
        logs
    }
}

async fn take_readings(docker: Docker, id: String, mut gauge: Gauge) {
    let mut readings = docker.stats(&id, Some(StatsOptions { stream: true, one_shot: false }));
    while let Some(Ok(reading)) = readings.next().await {
        gauge.set(Usage {
            cpu_millicores: millicores(&reading).unwrap_or(0),
            memory_bytes: memory_bytes(&reading).unwrap_or(0),
        });
    }
}

fn millicores(reading: &ContainerStatsResponse) -> Option<u64> {
    let (now, before) = (reading.cpu_stats.as_ref()?, reading.precpu_stats.as_ref()?);
    let total = |stats: &ContainerCpuStats| stats.cpu_usage.as_ref()?.total_usage;
    let used = total(now)?.checked_sub(total(before)?)?;
    let on_all_cores = now.system_cpu_usage?.checked_sub(before.system_cpu_usage?)?;
    used.checked_mul(1000 * u64::from(now.online_cpus?))?.checked_div(on_all_cores)
}

/// Leaves out the file cache that the kernel can drop, as `docker stats` does.
fn memory_bytes(reading: &ContainerStatsResponse) -> Option<u64> {
    let memory = reading.memory_stats.as_ref()?;
    let details = memory.stats.as_ref()?;
    let cache = details.get("total_inactive_file").or(details.get("inactive_file"));
    Some(memory.usage?.saturating_sub(cache.copied().unwrap_or(0)))
}
