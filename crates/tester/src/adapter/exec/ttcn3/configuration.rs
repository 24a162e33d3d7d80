//! Writes Titan's configuration file.

use insitu_model::step::{Ttcn3, number::unmarked};
use serde_json::Value;

use crate::error::StepError;

/// Every text goes in through a macro that Titan fills from the environment. So it stays data, and a
/// secret never gets into the file.
pub struct Configuration {
    text: String,
    env: Vec<(String, String)>,
}

impl Configuration {
    /// The main test component logs to `MTC.log` in this folder.
    pub fn new(folder: &str) -> Self {
        let text = "[MAIN_CONTROLLER]\nLocalAddress := 127.0.0.1\nUnixSocketsEnabled := No\n\
                    [LOGGING]\nLogFile := ${INSITU_LOG_FILE, charstring}\nTimeStampFormat := Seconds\n\
                    SourceInfoFormat := None\nFileMask := TESTCASE | ERROR\n\
                    ConsoleMask := TESTCASE | ERROR | USER | VERDICTOP_SETVERDICT\n[MODULE_PARAMETERS]\n";
        Self {
            text: text.into(),
            env: vec![("INSITU_LOG_FILE".into(), format!("{}/%n.log", folder.replace('%', "%%")))],
        }
    }

    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), StepError> {
        let value = self.notation(value)?;
        self.text += &format!("{name} := {value};\n");
        Ok(())
    }

    fn notation(&mut self, value: &Value) -> Result<String, StepError> {
        let parts: Result<Vec<_>, _> = match value {
            Value::Null => return Ok("omit".into()),
            Value::Bool(_) | Value::Number(_) => return Ok(value.to_string()),
            Value::String(text) if let Some(number) = unmarked(text) => return Ok(number.into()),
            Value::String(text) => {
                let name = format!("INSITU_TEXT_{}", self.env.len());
                self.env.push((name.clone(), text.clone()));
                return Ok(format!("${{{name}, charstring}}"));
            }
            Value::Array(items) => items.iter().map(|item| self.notation(item)).collect(),
            Value::Object(fields) => {
                fields.iter().map(|(name, value)| self.field(name, value)).collect()
            }
        };
        Ok(format!("{{ {} }}", parts?.join(", ")))
    }

    fn field(&mut self, name: &str, value: &Value) -> Result<String, StepError> {
        if !Ttcn3::is_identifier(name) {
            return Err(StepError::error(format!("{name:?} cannot name a field in TTCN-3")));
        }
        Ok(format!("{name} := {}", self.notation(value)?))
    }

    /// The file's text, and the environment that it needs.
    pub fn finish(self, execute: &[String]) -> (String, Vec<(String, String)>) {
        (format!("{}[EXECUTE]\n{}\n", self.text, execute.join("\n")), self.env)
    }
}
