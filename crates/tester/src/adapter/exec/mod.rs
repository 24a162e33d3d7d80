//! The `exec` step. A program does not send the tag, so its traffic goes through a tagging proxy.

mod junit;
mod programs;
mod scratch;
mod tap;
pub mod ttcn3;

use std::{collections::HashMap, sync::Mutex};

use insitu_model::{
    Address, Mismatch, Template, Verdict,
    step::{Exec, Protocol},
};
use insitu_process::{Output, unblock};
use tokio::time::Instant;

use self::{
    programs::{Programs, transcript},
    scratch::Scratch,
};
use super::{Adapter, Call, Sent};
use crate::{
    error::StepError,
    lock,
    reply::{Reply, Status},
};

/// The exit codes of a shell that could not start a program.
const COULD_NOT_START: [i32; 2] = [126, 127];

#[derive(Default)]
pub struct ExecAdapter {
    programs: Programs,
    /// By the target, and by whether they look for residue.
    tagging_proxies: Mutex<HashMap<(Address, bool), Address>>,
    scratch: Mutex<Option<Scratch>>,
}

impl Adapter for ExecAdapter {
    type Action = Exec;

    async fn exchange(&self, exec: &Exec, call: &Call<'_>) -> Result<Reply, StepError> {
        let context = call.scope.context;
        let program_address = self.program_address(call).await?;
        let mut uses_scratch = false;
        exec.templates(&mut |template| {
            uses_scratch |= template.variables().any(|name| name == "scratch")
        });
        if uses_scratch {
            self.scratch().await?;
        }
        let fill = |template: &Template| self.fill(template, call);
        let command = exec.command.iter().map(fill).collect::<Result<_, _>>()?;
        let own_env = exec.env.iter().map(|(name, value)| Ok((name.clone(), fill(value)?)));
        let mut env = own_env.collect::<Result<Vec<_>, StepError>>()?;
        env.push(("INSITU_TAG".into(), context.job.token.clone()));
        if let Some(address) = program_address {
            env.push(("INSITU_ADDRESS".into(), address.to_string()));
            env.push(("INSITU_HOST".into(), address.host()));
            env.push(("INSITU_PORT".into(), address.port().to_string()));
        }
        let folder = context.folder().unwrap_or(".".as_ref());
        let place = exec.junit.as_ref().map(fill).transpose()?.map(|place| folder.join(place));
        let report = match place.clone() {
            Some(place) => Some(unblock(|| junit::Report::expected_at(place)).await),
            None => None,
        };

        let started = Instant::now();
        let scratch = lock(&self.scratch).as_ref().map(|made| made.path.clone().into());
        let (code, output) = self.programs.run(command, env, scratch, place.clone(), call).await?;
        if let Some(place) = place {
            let fetched = context.host.fetch_report(place).await;
            fetched
                .map_err(|error| StepError::error(format!("cannot fetch its report: {error}")))?;
        }
        let mut reply =
            Reply { status: Status::Exit(code), elapsed: started.elapsed(), ..Reply::default() };
        let checking_steps = std::iter::once(call.step).chain(&call.step.alt);
        let mut matchers =
            checking_steps.filter_map(|step| step.expect.as_ref()?.exit_code.as_ref());
        let expects_code = matchers.any(|matcher| matcher.names(code));
        let read = if COULD_NOT_START.contains(&code) && !expects_code {
            Err(StepError::error(format!("exit code {code}: a program could not be started")))
        } else if report.is_some() || exec.tap {
            read_suite(report, &output, &mut reply).await
        } else {
            Ok(())
        };
        read.map_err(|error| error.after(transcript(&output)))?;
        let Output { stdout, stderr, stdout_cut: body_cut, stderr_cut } = output;
        Ok(Reply { body: stdout.into(), stderr: stderr.into(), body_cut, stderr_cut, ..reply })
    }

    fn describe(&self, exec: &Exec, call: &Call<'_>) -> Result<Sent, StepError> {
        let words = exec.command.iter().map(|word| self.fill(word, call));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        Ok(Sent { summary: format!("exec {}", words.join(" ")), ..Sent::default() })
    }

    async fn close(&self) {
        self.programs.all_gone().await;
        self.remove_scratch().await;
    }
}

impl ExecAdapter {
    /// Only HTTP can be proxied and tagged. The planner sends other writes to a copy.
    async fn program_address(&self, call: &Call<'_>) -> Result<Option<Address>, StepError> {
        let Some(target) = call.address() else { return Ok(None) };
        let key = (target.clone(), call.scope.context.seeks_residue());
        if let Some(known) = lock(&self.tagging_proxies).get(&key) {
            return Ok(Some(known.clone()));
        }
        let mut address = target.clone();
        if target.is_http() {
            let (context, mut tls) = (call.scope.context, None);
            if target.is_tls() && call.demands_tls() {
                tls = Some(super::tls::client(&call.tls(), context).await?);
            }
            let opened = context.host.tagging_proxy(target, key.1, tls).await;
            address = opened.map_err(|cause| {
                StepError::error(format!("cannot open a tagging proxy: {cause}"))
            })?;
        }
        lock(&self.tagging_proxies).insert(key, address.clone());
        Ok(Some(address))
    }

    /// Created on first use, and shared by the test's steps.
    async fn scratch(&self) -> Result<String, StepError> {
        if let Some(made) = &*lock(&self.scratch) {
            return Ok(made.path.clone());
        }
        let made = unblock(Scratch::create).await?;
        Ok(lock(&self.scratch).get_or_insert(made).path.clone())
    }

    async fn remove_scratch(&self) {
        let Some(scratch) = lock(&self.scratch).take() else { return };
        unblock(|| drop(scratch)).await;
    }

    fn fill(&self, template: &Template, call: &Call<'_>) -> Result<String, StepError> {
        template.render(|name| match name {
            // Release 0.1.0 had no `host` and `port` here, so a test's own come first.
            "host" | "port" if call.scope.has(name) => call.scope.lookup(name),
            "address" | "host" | "port" => {
                let key = (call.target()?.clone(), call.scope.context.seeks_residue());
                let tagging_proxy = lock(&self.tagging_proxies).get(&key).cloned();
                let address =
                    tagging_proxy.ok_or_else(|| StepError::error("there is no tagging proxy"))?;
                Ok(match name {
                    "host" => address.host(),
                    "port" => address.port().to_string(),
                    _ => address.to_string(),
                })
            }
            "scratch" => (lock(&self.scratch).as_ref().map(|made| made.path.clone()))
                .ok_or_else(|| StepError::error("there is no scratch folder")),
            other => call.scope.lookup(other),
        })
    }
}

async fn read_suite(
    report: Option<junit::Report>,
    output: &Output,
    reply: &mut Reply,
) -> Result<(), StepError> {
    let ended = format!("the suite exited with code {}", reply.status);
    let fault: Option<Mismatch>;
    (reply.cases, fault) = match report {
        Some(report) => {
            let cases = unblock(move || report.read()).await;
            (cases.map_err(|cause| StepError::error(format!("{ended}, and {cause}")))?, None)
        }
        None if output.stdout_cut => {
            return Err(StepError::inconc(format!(
                "{ended}, and printed more than the limit of 1 MiB"
            )));
        }
        None => tap::parse(&String::from_utf8_lossy(&output.stdout)),
    };
    reply.faults.extend(fault);
    if reply.faults.is_empty() && reply.cases.iter().all(|case| case.verdict == Verdict::None) {
        return Err(StepError::inconc(format!("{ended}, and ran no test case")));
    }
    Ok(())
}
