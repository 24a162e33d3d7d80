//! The `ttcn3` step: real TTCN-3 modules, compiled and run by Eclipse Titan.

mod compile;
mod configuration;
mod verdicts;

use std::path::Path;

pub use compile::{Toolchain, is_installed};
use insitu_model::step::Ttcn3;
use tokio::time::Instant;

use self::configuration::Configuration;
use super::{ExecAdapter, programs::transcript};
use crate::{
    adapter::{Adapter, Call, Sent},
    error::StepError,
    reply::Reply,
};

#[derive(Default)]
pub struct Ttcn3Adapter(ExecAdapter);

impl Adapter for Ttcn3Adapter {
    type Action = Ttcn3;

    async fn exchange(&self, suite: &Ttcn3, call: &Call<'_>) -> Result<Reply, StepError> {
        let context = call.scope.context;
        let workshop =
            Toolchain { cache: &context.job.cache, memory_limit: context.job.memory_limit };
        let folder = context.file("");
        let compiled =
            tokio::time::timeout_at(call.deadline, workshop.compile(suite, &folder)).await;
        let compiled =
            compiled.map_err(|_| StepError::inconc("the modules did not compile in time"))??;

        // A log from an earlier step must not be read again.
        self.0.remove_scratch().await;
        let scratch = self.0.scratch().await?;
        let [settings, log] = ["suite.cfg", "MTC.log"].map(|name| format!("{scratch}/{name}"));
        let mut configuration = Configuration::new(&scratch);
        let mut scope = call.scope.clone();
        configuration.set("insitu_tag", &context.job.token.as_str().into())?;
        if let Some(address) = self.0.program_address(call).await? {
            let values = [address.to_string().into(), address.host().into(), address.port().into()];
            for (name, value) in Ttcn3::VARIABLES.into_iter().zip(values) {
                configuration.set(&format!("insitu_{name}"), &value)?;
                scope.set(name, value);
            }
            configuration.set("insitu_base_path", &address.base_path().into())?;
        }
        for (name, value) in suite.parameters.iter() {
            configuration.set(name, &scope.json(value)?)?;
        }
        let (text, env) = configuration.finish(if suite.execute.is_empty() {
            &compiled.test_cases
        } else {
            &suite.execute
        });
        tokio::fs::write(&settings, text)
            .await
            .map_err(|error| StepError::error(format!("cannot write {settings}: {error}")))?;

        let program = compiled.program.display().to_string();
        let command = ["ttcn3_start", "-ip", "127.0.0.1", &program, &settings].map(String::from);
        let started = Instant::now();
        let (code, output) =
            self.0.programs.run(command.into(), env, Some(scratch.into()), None, call).await?;
        // Titan exits 0 even if test cases fail, so verdicts come from its log.
        let cases = match code {
            0 => verdicts::read(Path::new(&log), &suite.execute).await,
            _ => Err(StepError::error(format!("Titan could not run the suite (exit code {code})"))),
        };
        let cases = cases.map_err(|error| error.after(transcript(&output)))?;
        // What comes before the first test case is Titan's banner.
        let console = String::from_utf8_lossy(&output.stdout);
        let body = console
            .find("Test case ")
            .map_or(&*console, |start| &console[start..])
            .to_owned()
            .into();
        Ok(Reply { cases, body, elapsed: started.elapsed(), ..Reply::default() })
    }

    fn describe(&self, suite: &Ttcn3, _: &Call<'_>) -> Result<Sent, StepError> {
        Ok(Sent { summary: suite.to_string(), ..Sent::default() })
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
