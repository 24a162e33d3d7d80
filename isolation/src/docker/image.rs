use bollard::{errors::Error::DockerResponseServerError, query_parameters::InspectImageOptions};
use insitu_model::DockerCopy;

use super::{DockerError, engine};

pub(crate) struct Image {
    pub id: String,
    /// The TCP port that it exposes, if there is exactly one.
    pub only_port: Option<u16>,
}

impl Image {
    pub async fn find(copy: &DockerCopy) -> Result<Self, DockerError> {
        let docker = engine()?;
        let name = match &copy.container {
            // This is the image's id, so a tag that has moved on since does not matter.
            Some(name) => docker.inspect_container(name, None).await?.image,
            None => copy.image.clone(),
        };
        let name = name.unwrap_or_default();
        let image = docker.inspect_image(&name, None::<InspectImageOptions>).await;
        let image = image.map_err(|error| match error {
            DockerResponseServerError { status_code: 404, .. } => {
                DockerError::NoImage(name.clone())
            }
            other => other.into(),
        })?;
        let exposed = image.config.and_then(|config| config.exposed_ports).unwrap_or_default();
        let mut ports = exposed.iter().filter_map(|port| port.strip_suffix("/tcp")?.parse().ok());
        let only_port = ports.next().filter(|_| ports.next().is_none());
        Ok(Self { id: image.id.unwrap_or(name), only_port })
    }
}
